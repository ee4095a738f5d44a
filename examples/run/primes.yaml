# flowtime run examples/run/primes.yaml
#
# Finds the primes below two million in four ranges at once, and writes primes/report.txt.
# It needs only a shell, awk and coreutils.
tasks:
  - id: prepare
    command: [mkdir, -p, primes]

  - id: search-1
    parents: [prepare]
    command: seq 2 500000 | factor | awk 'NF == 2 { print $2 }' > primes/part-1
  - id: search-2
    parents: [prepare]
    command: seq 500001 1000000 | factor | awk 'NF == 2 { print $2 }' > primes/part-2
  - id: search-3
    parents: [prepare]
    command: seq 1000001 1500000 | factor | awk 'NF == 2 { print $2 }' > primes/part-3
  - id: search-4
    parents: [prepare]
    command: seq 1500001 2000000 | factor | awk 'NF == 2 { print $2 }' > primes/part-4

  - id: merge
    parents: [search-1, search-2, search-3, search-4]
    resources: {cpu: 1, memory: 100Mi}
    command: sort -n -m primes/part-* > primes/all

  - id: twins
    parents: [merge]
    command: >
      awk '$1 - last == 2 && last { n++ } { last = $1 } END { print n, "twin pairs" }'
      primes/all > primes/twins
  - id: widest-gap
    parents: [merge]
    command: >
      awk '$1 - last > gap { gap = $1 - last; from = last } { last = $1 }
      END { print "the widest gap is", gap, "after", from }' primes/all > primes/gap

  - id: report
    parents: [twins, widest-gap]
    command: |
      set -e
      awk 'END { print NR, "primes" }' primes/all > primes/report.txt
      cat primes/twins primes/gap >> primes/report.txt
