"""`metaite estimate`. `command` reads a file, works out two tables, and shows them three ways.

findings  the table of figures, which is summary.csv; `groups` helps it
rows      the table of each row's effects, which is effects.csv
report    those tables in words
picture   and as a picture
sheets    and as files
"""
