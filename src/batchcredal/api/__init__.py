"""What Python programs call to score rows without running a job."""
