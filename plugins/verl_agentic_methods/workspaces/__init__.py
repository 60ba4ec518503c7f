"""Workspaces: a task's files, with a shell, an editor and hidden tests."""
