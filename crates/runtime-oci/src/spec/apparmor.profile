# A container may do what its user and capabilities allow, but for what would reach the host.
profile podwright-default flags=(attach_disconnected, mediate_deleted) {
  file,
  network,
  unix,
  capability,
  umount,
  deny mount,

  # Its own processes, and those of the host that run or stop it.
  # Under no_new_privs, crun stacks this profile with its own. A label has the names in order.
  signal (send, receive) peer={,crun//&}podwright-default{,//&*},
  signal (receive) peer={unconfined,crun,runc},
  ptrace (trace, tracedby, read, readby) peer={,crun//&}podwright-default{,//&*},

  # Of /proc, it may write in the folders of processes, and its own namespaces' sysctls.
  deny /proc/* w,
  deny /proc/{[^1-9s/]*,s[^y/]*,sy[^s/]*,sys?*}/** w,
  deny /proc/sys/[^k]** w,
  deny /proc/sys/kernel/{?,??,[^s]**,s[^h]**,sh[^m]**} w,
  deny /proc/{kcore,kmem,mem,sysrq-trigger} rwklx,

  # Of /sys, it may write only below /sys/fs/cgroup.
  deny /sys/{[^f]*,f[^s]*,fs/[^c]*,fs/c[^g]*,fs/cg[^r]*}/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
