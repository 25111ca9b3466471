"""What users read: tables, intervals and progress bars."""
