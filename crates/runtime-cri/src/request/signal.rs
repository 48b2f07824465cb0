//! CRI's numbers for signals, which are not the kernel's.

/// From 1 up. The real-time signals follow, in their own order.
const NAMES: &str = "ABRT ALRM BUS CHLD CLD CONT FPE HUP ILL INT IO IOT KILL PIPE POLL PROF PWR \
    QUIT SEGV STKFLT STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ RTMIN";
const RTMIN: i32 = 35;
const RTMAX: i32 = 65;

/// For a name such as `SIGQUIT` or `SIGRTMIN+3`.
pub(super) fn number(signal: &str) -> Option<i32> {
    let name = signal.strip_prefix("SIG")?;
    let offset = |prefix, most| {
        name.strip_prefix(prefix)?.parse::<i32>().ok().filter(|offset| (1..=most).contains(offset))
    };
    let named = NAMES.split(' ').zip(1..).chain([("RTMAX", RTMAX)]).find(|it| it.0 == name);
    named
        .map(|it| it.1)
        .or_else(|| Some(RTMIN + offset("RTMIN+", 15)?))
        .or_else(|| Some(RTMAX - offset("RTMAX-", 14)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_have_the_protocols_numbers() {
        let known = "SIGABRT SIGTERM SIGUSR1 SIGRTMIN SIGRTMIN+15 SIGRTMAX-14 SIGRTMAX";
        let numbers = Vec::from_iter(known.split(' ').filter_map(number));
        assert_eq!(numbers, [1, 23, 29, 35, 50, 51, 65]);
        for unknown in ["", "TERM", "SIG", "SIGRTMIN+16", "SIGRTMAX-0"] {
            assert_eq!(number(unknown), None, "{unknown}");
        }
    }
}
