"""The only code that runs as root. It parses nothing that a job or a CE wrote."""
