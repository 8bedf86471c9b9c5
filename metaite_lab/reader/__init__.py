"""From a user's file to arrays: `sample.read_sample`. Each module imports only those before it.

table    cuts the text into a header and cells
cells    says what a cell means: a number, yes or no, or a missing value
columns  reads one column, from its own text and the flags alone
roles    finds the columns that the user named, and each row's arm and outcome
doubts   looks at the columns together, and may stop or warn, but never changes a reading
sample   takes a file through them all, and tells the user what was made of it
"""
