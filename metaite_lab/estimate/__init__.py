"""`metaite estimate`. `command` reads a file, works out two tables, and shows them in three ways.

findings  the table of figures, which becomes summary.csv; `groups` and `blanks` help to make it
rows      the table of each row's effects, which becomes effects.csv
report    those tables in words
picture   those tables as a picture
sheets    those tables as files
"""
