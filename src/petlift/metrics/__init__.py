"""Image quality, ROI, lesion and statistical metrics."""
