"""From a checked job to a process that trains it, and the ending of all that it started."""
