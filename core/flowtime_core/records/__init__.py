"""The records that a pool is made of: tasks, workflows, machines and attempts.

Most of them are stored. Read `flowtime_core.storage` before you change a field.
"""
