"""The Airflow plugin. Airflow finds `plugin` and `policy` by their entry points.

Neither the scheduler nor a worker ever calls Flowtime, so Flowtime cannot slow or fail them. The
scheduler starts a `follower` process, which copies DAG runs from Airflow's database to the pool
(`mirror`) and lifts the gates that Flowtime does not (`guard`). A worker only writes a file.
"""
