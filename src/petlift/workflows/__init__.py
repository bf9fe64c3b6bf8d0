"""One function for each command. A workflow reads inputs, calls the algorithms and writes outputs."""
