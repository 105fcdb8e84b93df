"""From a Python function to the IR.

Start at `translate`. It runs the function on stand-ins, the items of `values`, and emits IR as it
goes. An attempt that learns something too late, such as that an array needs memory, notes that in
its `Hints`, and the next attempt starts over.

One object holds an attempt, and each of its classes extends the one before: `Context`, `Control`,
`Expressions`, `Calls`, `Comprehensions`, `Loops`, `Exceptions`, and `Translator` in `statements`.
The other files hold functions that take it as their `context`. What a kernel may call is listed in
`registry`, and written either in the kernel language, in `library`, or as code that emits IR, in
`functions`.
"""
