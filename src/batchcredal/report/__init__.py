"""Turn a job's result tables into one self-contained web page. No other package imports matplotlib or Jinja."""
