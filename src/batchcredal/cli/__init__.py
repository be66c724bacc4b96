"""The command line. Each command parses its options, calls the code that does its work, and prints the result."""
