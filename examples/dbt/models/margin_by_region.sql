select region, count(*) as orders, sum(margin) as margin
from {{ ref('order_margins') }}
group by region
