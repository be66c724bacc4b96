"""From the result tables to one self-contained web page. The only user of matplotlib and Jinja."""
