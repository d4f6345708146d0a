"""Walk-forward analysis: settings are selected in sample and traded out of sample."""
