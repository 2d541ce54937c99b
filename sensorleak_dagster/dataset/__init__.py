"""Tables as one data set: sides, ids, times and places, the kind of each column, and every sample."""
