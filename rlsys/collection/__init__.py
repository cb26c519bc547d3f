"""The workers that write datasets, and that replay them."""
