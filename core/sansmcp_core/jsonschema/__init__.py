"""The JSON Schemas that servers give for tools and forms.

A schema is a program that the server wrote, and jsonschema-rs cannot be stopped once it runs one. So `reading` turns
each schema into one regular form, `native` hands that to the library only where it can tell that the work is linear,
and `checking` does the rest in Python, counting its steps on a `meter`. It also says where a value fails.
`skipping` keeps a schema of use when some of its keywords are not.
"""
