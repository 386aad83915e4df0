title: Download Piped to a Shell
id: 3f0c6d1e-8b52-4c7a-9e14-6a2d5b7c8e90
logsource:
    product: linux
    category: process_creation
detection:
    selection:
        CommandLine|contains|all: ['curl ', '| sh']
    filter_installer:
        ParentImage|endswith: /installer
    condition: selection and not filter_installer
fields: [User, CommandLine]
level: high
