#!/bin/sh
# container.sh POD NAME [SECONDS CODE]: a container that writes down what happens to it, so that the checks need not
# take the agent's word. With no SECONDS it runs until it is stopped.
pod=$1 name=$2

note() {
  read -r uptime _ </proc/uptime
  echo "$uptime $1 $pod $name" >>/record/ledger
}

trap 'note term; exit 143' TERM
[ ! -d /data ] || echo "$pod $name" >>/data/journal
note start
sleep "${3:-86400}" &
wait
note exit
exit "${4:-0}"
