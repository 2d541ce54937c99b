"""Any input → `Splits`. The one place that settles labels, ids, times and nulls."""
