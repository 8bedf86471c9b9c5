"""From a user's file to arrays: `sample.read_sample`. Each module imports only those before it.

table    cuts the text into a header and cells
cells    says what a cell means: a number, yes or no, or nothing
columns  makes numbers or categories of a column
doubts   asks the data whether another reading would change the answer
roles    finds the columns that the user named, and each row's arm and outcome
notes    tells the user what was made of the file
sample   takes a file through them all
"""
