"""The checks. Each measures one kind of leak, and `catalog` lists them."""
