"""Reading a table of trials, and deciding what each row is."""
