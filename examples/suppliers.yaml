# scd apply examples/suppliers.yaml
name: suppliers
key: [supplier_id]
columns:
  - {name: supplier_id, type: int}
  - {name: first_contract, type: date, scd: 0}   # the first value stays
  - {name: name, type: string, scd: 1}           # overwritten in every version
  - {name: discount, type: "decimal(4,2)"}       # scd: 2 is the default: a change opens a version
  - {name: category, type: string, scd: 3}       # adds previous_category
  - {name: country, type: string, scd: 6}        # opens a version, and adds current_country

# The settings, with their defaults:
nulls: set                 # or ignore
hard_deletes: invalidate   # or new_record, or ignore
type1: all_versions        # or within_version
order: time                # or sequence
max_future: 24h
