// The stand-in's streams. Work runs at once, unless STAND_IN_SCHEDULE makes it wait until the host does. Then it is
//
// lazy   only the work that the host's wait depends on, which shows a missing wait
// turns  an item from each stream in turn, which shows memory that two streams use at once

enum { MOST_STREAMS = 256 };

typedef struct Queue Queue;
typedef struct { Queue *queue; long items; } Point;  // after that many of a queue's items
typedef struct Item { void (*run)(void *); void *data; Point after; struct Item *next; } Item;
struct Queue { uintptr_t stream; long added, done; Item *first, *last; int is_destroyed; };

static Queue queues[MOST_STREAMS];
static pthread_mutex_t queues_lock = PTHREAD_MUTEX_INITIALIZER;

static int is_reached(Point point) { return !point.queue || point.queue->done >= point.items; }

static Point end_of(uintptr_t stream) {
    if (!getenv("STAND_IN_SCHEDULE")) return (Point){0};
    pthread_mutex_lock(&queues_lock);
    Queue *queue = queues;
    while (queue->stream && queue->stream != (stream ?: 1)) queue++;
    queue->stream = stream ?: 1;
    pthread_mutex_unlock(&queues_lock);
    if (queue->is_destroyed) abort();  // the real driver's behaviour is undefined
    return (Point){queue, queue->added};
}

// The item owns `data`.
static void enqueue(uintptr_t stream, void (*run)(void *), void *data, Point after) {
    Queue *queue = end_of(stream).queue;
    if (!queue) return run(data), free(data);
    Item *item = malloc(sizeof(Item));
    *item = (Item){run, data, after};
    pthread_mutex_lock(&queues_lock);
    queue->last = *(queue->first ? &queue->last->next : &queue->first) = item;
    queue->added++;
    pthread_mutex_unlock(&queues_lock);
}

static void advance(Queue *queue) {
    Item *item = queue->first;
    if (!item || !is_reached(item->after)) return;
    item->run(item->data);
    queue->first = item->next, queue->done++;
    free(item->data), free(item);
}

static void reach(Point point) {
    pthread_mutex_lock(&queues_lock);
    while (!is_reached(point)) {
        if (strcmp(getenv("STAND_IN_SCHEDULE"), "turns") == 0) {
            for (Queue *queue = queues; queue->stream; queue++) advance(queue);
        } else {
            Queue *needed = point.queue;
            while (!is_reached(needed->first->after)) needed = needed->first->after.queue;
            advance(needed);
        }
    }
    pthread_mutex_unlock(&queues_lock);
}

static void reach_all(void) {
    for (Queue *queue = queues; queue->stream; queue++) reach((Point){queue, queue->added});
}
