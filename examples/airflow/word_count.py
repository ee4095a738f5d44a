"""Counts the words in parts of Python's own documentation. It needs no network and no files."""

from collections import Counter

from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import dag, task
from kubernetes.client import V1Container, V1Pod, V1PodSpec, V1ResourceRequirements

# Flowtime books what a pod requests, and a pod that requests nothing is never held.
WORKER = V1Container(name="base", resources=V1ResourceRequirements(requests={"cpu": "1"}))
DEFAULTS = {"executor_config": {"pod_override": V1Pod(spec=V1PodSpec(containers=[WORKER]))}}


@dag(default_args=DEFAULTS)
def word_count():
    @task
    def choose_topics():
        return ["execmodel", "types"]

    @task
    def count(topic):
        from pydoc_data.topics import topics

        return dict(Counter(word for word in topics[topic].lower().split() if word.isalpha()))

    @task.branch
    def report(counts):
        total = sum(map(Counter, counts), Counter())
        print("The commonest words:", total.most_common(5))
        return "enough" if total.total() > 1000 else "too_few"

    @task
    def too_few():
        raise ValueError("the topics have fewer than 1,000 words")

    report(count.expand(topic=choose_topics())) >> [EmptyOperator(task_id="enough"), too_few()]


word_count()
