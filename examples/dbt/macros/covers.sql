{# The condition that a version in a history table was the live row at a time. #}
{% macro covers(version, time) -%}
    not {{ version }}.scd_is_deleted
    and {{ version }}.scd_valid_from <= {{ time }}
    and ({{ version }}.scd_valid_to is null or {{ time }} < {{ version }}.scd_valid_to)
{%- endmacro %}
