"""The timer with which a node undoes a change that locks us out."""
