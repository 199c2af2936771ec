-- The joins are left joins: an order from a time when its product had no row keeps its line.
select
    o.order_id,
    o.ordered_at,
    c.scd_version_id as customer_version_id,
    c.region,
    p.scd_version_id as product_version_id,
    p.price,
    o.quantity * (p.price - o.unit_cost) as margin
from {{ ref('orders') }} as o
left join {{ source('scd', 'customers_history') }} as c
    on c.customer_id = o.customer_id and {{ covers('c', 'o.ordered_at') }}
left join {{ source('scd', 'products_history') }} as p
    on p.sku = o.sku and {{ covers('p', 'o.ordered_at') }}
