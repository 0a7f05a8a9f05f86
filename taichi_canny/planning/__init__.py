"""Turns an operation's arguments into a plan: checked, free of side effects, cached, and replayed for each call.

An operation's planner describes its work to a `Builder`, in terms of views of numbered slots. `Operation.run` then
puts real memory in the slots and runs the steps. So every check comes before any allocation, and a repeated call does
none again.
"""
