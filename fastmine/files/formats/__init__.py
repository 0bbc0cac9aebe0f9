"""The formats of tables. Each gives its columns as it stores them."""
