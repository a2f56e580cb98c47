"""Numbered format steps. Step N takes a store's folder from format N - 1 to format N.

A step is a module `vNNNN_name` with `apply(folder, manifest) -> manifest`. It may add files and
tables but must leave the old format readable: the step counts only once its manifest is saved.
`alter(address, storage_options)`, if it has one, runs first and may add columns to the table.
It must also be able to run again over what a killed run of it left. A released step never changes.
"""
