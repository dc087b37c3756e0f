"""What people read: sentences and tables, made from the record alone."""
