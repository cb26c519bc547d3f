; Maintenance in a company's server room. Model-written.

(define (domain server-room)
(:requirements :typing :negative-preconditions :equality :disjunctive-preconditions
               :existential-preconditions :universal-preconditions :conditional-effects)
(:types server rack service)

(:predicates (mounted ?s - server ?r - rack)
             (on-bench ?s - server)
             (powered ?s - server)
             (patched ?s - server)
             (faulty ?s - server)
             (locked ?r - rack)
             (runs-on ?v - service ?s - server)
             (online ?v - service)
             (backed-up ?v - service))

(:action unlock
 :parameters (?r - rack)
 :precondition (locked ?r)
 :effect (not (locked ?r)))

(:action lock
 :parameters (?r - rack)
 :precondition (not (locked ?r))
 :effect (locked ?r))

(:action mount
 :parameters (?s - server ?r - rack)
 :precondition (and (on-bench ?s) (not (locked ?r)))
 :effect (and (mounted ?s ?r) (not (on-bench ?s))))

(:action unmount
 :parameters (?s - server ?r - rack)
 :precondition (and (mounted ?s ?r) (not (locked ?r)) (not (powered ?s)))
 :effect (and (on-bench ?s) (not (mounted ?s ?r))))

(:action power-on
 :parameters (?s - server)
 :precondition (and (not (powered ?s)) (not (faulty ?s))
                    (exists (?r - rack) (mounted ?s ?r)))
 :effect (powered ?s))

; whatever still runs on the machine goes down with it
(:action shut-down
 :parameters (?s - server)
 :precondition (powered ?s)
 :effect (and (not (powered ?s))
              (forall (?v - service)
                (when (runs-on ?v ?s)
                      (and (not (runs-on ?v ?s)) (not (online ?v)))))))

; only an idle machine can be patched
(:action patch
 :parameters (?s - server)
 :precondition (and (powered ?s) (not (patched ?s))
                    (forall (?v - service) (not (runs-on ?v ?s))))
 :effect (patched ?s))

(:action start
 :parameters (?v - service ?s - server)
 :precondition (and (powered ?s) (not (online ?v)))
 :effect (and (runs-on ?v ?s) (online ?v)))

(:action stop
 :parameters (?v - service ?s - server)
 :precondition (runs-on ?v ?s)
 :effect (and (not (runs-on ?v ?s)) (not (online ?v))))

(:action migrate
 :parameters (?v - service ?src - server ?dst - server)
 :precondition (and (runs-on ?v ?src) (powered ?dst) (not (= ?src ?dst)))
 :effect (and (runs-on ?v ?dst) (not (runs-on ?v ?src))))

(:action back-up
 :parameters (?v - service)
 :precondition (online ?v)
 :effect (backed-up ?v))
)
