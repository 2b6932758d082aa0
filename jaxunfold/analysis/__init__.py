"""Results, their histograms and the report."""
