# Completion of accel and acceld for fish. The commands and flags come from their --help.

function __accel_complete
    set -l words (commandline -opc)
    set -l asked
    if contains -- -- $words
        if test "$words[2]" = run
            set -e words[1..(contains -i -- -- $words)]
            complete -C (string join ' ' -- (string escape -- $words) (commandline -ct))
        else
            __fish_complete_path (commandline -ct)
        end
        return
    else if string match -q '*accel' -- $words[1]; and set -q words[2]; and test $words[2] != help
        set asked help $words[2]
    end

    set -l help ($words[1] $asked --help 2>/dev/null)
    if string match -q -- '-*' (commandline -ct)
        string replace -rf '^  (?:-.,|   ) (--[a-z0-9-]+)(?: [A-Z=:]+(?= ))? +' '$1\t' -- $help
    else if contains Commands: $help
        string replace -rf '^  ([a-z-]+) +([A-Z])' '$1\t$2' -- $help
    else
        __fish_complete_path (commandline -ct)
    end
end

for program in accel acceld
    complete -c $program -e
    complete -c $program -f -a '(__accel_complete)'
end
