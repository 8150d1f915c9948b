"""`kpssh history` and `kpssh savings`, which the dashboard shows too."""
