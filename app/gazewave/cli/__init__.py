"""The command line. Each command is one module that parses arguments, calls the API and prints."""
