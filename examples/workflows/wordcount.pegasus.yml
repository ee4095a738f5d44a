pegasus: "5.0"
name: wordcount
jobs:
  - type: job
    id: split
    name: split
    profiles: {pegasus: {runtime: 5}}
  - type: job
    id: count-1
    name: count
    profiles: {pegasus: {runtime: 62.5}}
  - type: job
    id: count-2
    name: count
    profiles: {pegasus: {runtime: 58}}
  - type: job
    id: sum
    name: sum
    profiles: {pegasus: {runtime: 3}}
jobDependencies:
  - {id: split, children: [count-1, count-2]}
  - {id: count-1, children: [sum]}
  - {id: count-2, children: [sum]}
