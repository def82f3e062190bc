<?php
// `GET /?SECONDS` takes that long; `GET /?KIND` is a job in the ledger.

function record(string $kind, string $job): void
{
    $post = stream_context_create(['http' => ['method' => 'POST', 'timeout' => 600]]);
    file_get_contents('http://' . getenv('LEDGER') . "/$kind/" . gethostname() . "/$job", false, $post);
}

[$verb, $seconds] = explode('-', $_SERVER['QUERY_STRING'] . '-0');
if (is_numeric($verb)) {
    sleep((int) $verb);
} else {
    set_time_limit(0);
    record('start', $job = uniqid());
    $last = microtime(true) + $seconds;
    match ($verb) {
        'wait' => record('attend', $job),
        'sleep' => sleep((int) $seconds),
        'spin' => null,
    };
    while ($verb === 'spin' && microtime(true) < $last);
    record('finish', $job);
}
echo 'done';
