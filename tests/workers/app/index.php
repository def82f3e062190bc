<?php
// `GET /?SECONDS` takes that long; `GET /?job` is a job that the test ends.

if ($_SERVER['QUERY_STRING'] === 'job') {
    $post = stream_context_create(['http' => ['method' => 'POST', 'timeout' => 600]]);
    $job = gethostname() . '/' . uniqid();
    foreach (['start', 'attend', 'finish'] as $kind) {
        file_get_contents('http://' . getenv('LEDGER') . "/$kind/$job", false, $post);
    }
} else {
    sleep((int) $_SERVER['QUERY_STRING']);
}
echo 'done';
