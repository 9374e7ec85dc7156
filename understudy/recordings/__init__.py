"""From folders and logs to clean rows in the order driven."""
