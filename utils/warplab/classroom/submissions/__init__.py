"""Turn notebooks, folders and downloaded archives into one submission for each student.

`reading` says what each file states, and needs no roster. `owners` holds that against the roster,
and `students` joins each student's files. A results folder keeps the files as they were read, so
every run decides afresh who is who.
"""
