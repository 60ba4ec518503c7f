"""From a recipe's files and the command line to one draft."""
