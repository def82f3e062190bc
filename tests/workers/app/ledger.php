<?php
// Records jobs in the test's ledger.

function record(string $kind, string $job): void
{
    $post = stream_context_create(['http' => ['method' => 'POST', 'timeout' => 600]]);
    file_get_contents('http://' . getenv('LEDGER') . "/$kind/" . gethostname() . "/$job", false, $post);
}

// `wait` waits on a socket until the test ends it. `sleep-N` and `spin-N` take N seconds.
function job(string $kind): void
{
    [$verb, $seconds] = explode('-', "$kind-0");
    record('start', $job = uniqid());
    $last = microtime(true) + $seconds;
    if ($verb === 'wait') record('attend', $job);
    // A signal ends PHP's sleep early.
    while (microtime(true) < $last) if ($verb === 'sleep') usleep((int) max(0, ($last - microtime(true)) * 1e6));
    record('finish', $job);
}
