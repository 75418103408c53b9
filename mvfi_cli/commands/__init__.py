"""One module per command, which parses options and prints results. Slow imports are deferred until it runs."""
