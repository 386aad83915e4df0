title: Password Guessing
id: 9a41e7b3-25cd-4f68-b0a9-71c3d8e2f456
correlation:
    type: event_count
    rules: [outside_failure]
    group-by: [src_ip]
    timespan: 1m
    condition:
        gte: 3
level: medium
---
title: Failed Login from Outside
name: outside_failure
logsource:
    product: linux
    service: sshd
detection:
    keywords: [Failed password]
    inside:
        src_ip|cidr: 10.0.0.0/8
    condition: keywords and not inside
