"""Undoes the ways of writing that people can read and models cannot. Ordinary text is left as it is."""
