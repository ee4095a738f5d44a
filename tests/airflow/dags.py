"""DAGs for the real Airflow. Only Airflow imports this."""

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import dag, task


@dag
def faults():
    @task(retries=1, retry_delay=0)
    def flaky(ti):
        assert ti.try_number > 1

    @task
    def broken(ti):
        assert ti.try_number > 1

    first = EmptyOperator(task_id="first")
    first >> flaky() >> broken() >> EmptyOperator(task_id="last")


@dag
def single():
    @task
    def only():
        pass

    only()


faults()
single()
