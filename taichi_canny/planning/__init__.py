"""Turns a stage's arguments into a plan: checked, free of side effects, cached, and replayed for each call.

A stage describes its work to a `Builder`, in terms of views of numbered slots. `Stage.run` then binds real memory
to the slots and runs the steps. So every check comes before any allocation, and a repeated call does none again.
"""
